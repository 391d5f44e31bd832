from longstride.surfaces.cli import main

main()
