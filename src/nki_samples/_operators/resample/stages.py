from nki_samples._operators.launches import IMPOSSIBLE, KernelCall, Timed

__all__ = ["IMPOSSIBLE", "KernelCall", "Timed"]
