"""One model, many data sets: the compiler and the samplers. It knows nothing of studies."""
