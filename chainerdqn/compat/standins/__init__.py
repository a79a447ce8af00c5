"""This folder is on the import path of old programs, so each module here is imported by its bare name."""
