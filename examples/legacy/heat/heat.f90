! Heat flow along a rod. The array counts from 0, and only its inner cells come back.
program heat
  implicit none
  integer, parameter :: n = 40
  integer :: i, step
  real(kind=8) :: u(0:n+1), change(n), rate, total

  u = 0
  u(0) = 100
  rate = 0.4d0

  !DIR$ OFFLOAD_TRANSFER TARGET(MIC:0) IN(u : ALLOC_IF(.TRUE.) FREE_IF(.FALSE.))

  do step = 1, 50
    !DIR$ OFFLOAD BEGIN TARGET(MIC:0) NOCOPY(u, change) &
    !DIR$   IN(rate) OUT(total)
    do i = 1, n
      change(i) = rate * (u(i-1) - 2 * u(i) + u(i+1))
    end do
    u(1:n) = u(1:n) + change
    total = sum(u(1:n))
    !DIR$ END OFFLOAD
  end do

  !DIR$ OFFLOAD_TRANSFER TARGET(MIC:0) OUT(u(1:n) : ALLOC_IF(.FALSE.) FREE_IF(.TRUE.))

  print '(es20.12)', total, u(0:12)
end program heat
