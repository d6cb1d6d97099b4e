"""What `trimtab manifests` prints. It needs no cluster, and is the same on every run."""
