"""What runs beside an object's passes: timers, daemons, event handlers, indexes."""
