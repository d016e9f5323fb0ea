"""The `stacked` preset: four heads on shared trees, mixed by what has predicted well."""
