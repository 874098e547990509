"""Turns an attempt's record into a score. Everything here is a pure function of the record."""
