"""PTX as data: parsing, printing, linking, control and data flow. No I/O."""
