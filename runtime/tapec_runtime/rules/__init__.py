"""The built-in rules, a module for each family. Importing this package registers them."""
