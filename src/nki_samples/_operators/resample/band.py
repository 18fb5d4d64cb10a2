from nki_samples._operators.passes.band import Band, Floats, lengths

__all__ = ["Band", "Floats", "lengths"]
