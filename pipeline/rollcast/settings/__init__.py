"""The keys of `params.yaml`: frozen dataclasses, a file per section, and no torch."""
