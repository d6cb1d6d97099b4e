"""Change handlers: whole ones, their sub-handlers, and those for items of lists."""
