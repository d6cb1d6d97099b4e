"""What Trimtab stores on objects, with its formats."""
