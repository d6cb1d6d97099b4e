"""What handlers are given: views of the object, a logger, `report` and `stopped`."""
