"""Cases for linear algebra and Fourier transforms."""
