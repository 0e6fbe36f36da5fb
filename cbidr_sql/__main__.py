from cbidr_sql.cli import main

main()
