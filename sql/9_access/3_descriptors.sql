grant execute on function cbidr_engine.start_refits, cbidr_engine.register_plugin to cbidr_worker;
