"""Problems held in Dask arrays. Nothing imports this until it has been given one."""
