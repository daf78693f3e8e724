"""The zarr layout: checked arrays, sparse matrices, ids, manifests and atomic commits."""
