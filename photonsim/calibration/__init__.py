"""Reading lab files, fitting parts to them, and fitting a twin. Importing this package needs no torch."""
