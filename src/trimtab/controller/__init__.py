"""One kind's work. It reaches the outside only through a clock, reads and a writer."""
