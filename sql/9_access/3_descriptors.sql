grant execute on function cbidr_engine.start_refits to cbidr_worker;
