"""The domain com.microsoft, apart from its quantised operators."""
