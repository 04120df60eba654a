# A Makefile as it was written for Intel's compilers. Run: offload build make && ./plate
CC = icc
AR = xiar
CFLAGS = -O3 -openmp -std=c99 -xHost -vec-report2 -fp-model precise -MMD

plate: plate.o libgrid.a
	$(CC) $(CFLAGS) -o $@ plate.o -L. -lgrid

libgrid.a: grid.o
	$(AR) -qoffload-build rcs $@ $^

clean:
	rm -f plate *.o *.a *.d

-include *.d
