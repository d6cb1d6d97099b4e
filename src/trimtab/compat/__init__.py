"""The `kopf` import and the formats in which Kopf stores its state."""
