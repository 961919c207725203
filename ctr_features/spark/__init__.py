"""Everything that touches Spark. Rows are only ever handled by column expressions."""
