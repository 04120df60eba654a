"""The public functions and classes. Import them from `offload`: these modules are private."""
