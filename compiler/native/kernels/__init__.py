"""The tuned kernels: products, convolutions, pools, reductions and attention."""
