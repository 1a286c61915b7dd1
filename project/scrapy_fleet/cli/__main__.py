from scrapy_fleet.cli.main import main

main()
