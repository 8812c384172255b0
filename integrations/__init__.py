"""The runtimes that inferpool plugs into. Importing one of these modules hooks nothing."""
