      SUBROUTINE MEAN(X, N, R)
      INTEGER N
      REAL X(N), R, W(2)
      CHARACTER*8 NAME
      COMMON /ALL/ NAME
      PARAMETER (K = 2**3)
      DATA W /1.0, 2.5E0/
      DO 10 I = 1, N
   10 R = R + X(I) / MAX(N, K)
      IF (R .GT. 0) WRITE (6, 20) NAME(1:2) // 'a', R
   20 FORMAT (A3, F8.2)
      END
