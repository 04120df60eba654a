"""Operations in flight: their order, their submission and their retirement."""
