"""What a server-side apply would do to an object, worked out with no request."""
