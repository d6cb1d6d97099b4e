"""Makes a reconciler's children what their manifests say, and prunes them."""
