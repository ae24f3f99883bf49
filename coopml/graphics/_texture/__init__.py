"""Neural texture compression."""
