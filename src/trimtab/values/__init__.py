"""JSON values: paths, diffs and patches. Nothing here knows of Kubernetes."""
