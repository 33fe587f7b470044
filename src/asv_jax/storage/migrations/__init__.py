"""Converters from earlier stored formats. The rest of `storage` handles those formats only through these modules."""
