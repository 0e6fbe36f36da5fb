"""Each slice's place in its series."""

from cbidr_sql.importing.target import Target

NUMBER = "slice_number"
POSITION_COLUMNS = {"series", "slice_position"}


def number_slices(target: Target) -> None:
    """From the stored rows, not the folder: a series may have come in several imports."""
    # The cases of one image, such as its regions, share a number.
    order = "slice_position, file, frame" if "frame" in target.columns else "slice_position, file"
    target.run(
        f"""
        update {{table}} stored set {NUMBER} = ranked.number
        from (
            select id, case when series is not null and slice_position is not null
                            then dense_rank() over (partition by series order by {order}) end as number
            from {{table}}
        ) ranked
        where ranked.id = stored.id and stored.{NUMBER} is distinct from ranked.number
        """
    )
