"""numpy's functions and those of the array API standard, as chains of ops.

Each is written once, with the standard's name, and with numpy's order of arguments.
"""
