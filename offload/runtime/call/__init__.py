"""One call of a decorated function: how it finds, maps and gives back Python objects.

The body never gets the caller's objects with device arrays put into them, because another thread,
or the caller of a signalled call, may be looking at them. It gets stand-ins:

1. At issue, `reach` walks everything that the body can reach, data and code alike, and notes each
   object's contents once. `binding` chooses which of the arrays there become operands, and `turns`
   makes the call wait for earlier ones that may still change those objects.
2. When the body runs, `stand_ins` copies each object that leads to something which means another
   thing on the device: an operand, or a NumPy function. Every other object is shared as it is.
3. Afterwards, `changes` lists what the body did to either kind, and `results` walks those changes
   and the return value to turn device arrays and stand-ins back into the caller's objects.

Every step keeps one table by `id`, so identity and cycles hold, and the cost is linear.
"""
