"""Vector emitters for elementary functions, half-precision conversions and random bits."""
