"""Every zoo model beside its paper's figures, which are those of the shipped suites."""
