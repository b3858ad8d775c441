"""An Iceberg table in the simulation: its catalog, another engine, and the checks of it."""
