"""The families, each with its model beside its results."""
