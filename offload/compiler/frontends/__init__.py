"""The languages that the compiler reads. Each one builds the IR of `offload.compiler.ir`."""
