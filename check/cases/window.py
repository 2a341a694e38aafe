"""Cases for convolution, pooling and resampling."""
