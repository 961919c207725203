from ctr_features.cli import program

program()
