"""Which files decide a verdict, so that a worker cannot pass by changing what judges it."""
