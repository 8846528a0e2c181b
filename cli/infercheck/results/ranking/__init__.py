"""Many runs side by side: which configuration wins, and how one scenario fared over time."""
