"""The built-in writer's words, and the subjects that models are asked to write about. Model-written."""


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


FORMATS = _items(
    "poem, song, riddle, fable, postcard, diary entry, short speech, field note, formal notice, radio bulletin"
)
TOPICS = _items("""
    anchors, apricots, attics, avalanches, badgers, bakeries, balconies, barges, beehives, bicycles, blankets,
    bonfires, bridges, buttons, canals, candles, caravans, cellars, chimneys, clocks, comets, compasses, cranes,
    deserts, drums, dunes, eclipses, envelopes, estuaries, falcons, fences, ferries, fiddles, fjords, fossils,
    fountains, foxes, geysers, glaciers, gloves, granaries, hammocks, harbours, harvests, hedges, herons,
    icebergs, islands, kites, ladders, lagoons, lanterns, libraries, looms, magnets, maps, markets, marshes,
    meadows, mirrors, monsoons, moths, mushrooms, observatories, olives, orchards, otters, parades, pebbles,
    pencils, puppets, quarries, quilts, railways, ravens, reefs, rooftops, saddles, sails, scarecrows, seeds,
    sledges, snails, staircases, sundials, teapots, telescopes, thimbles, tides, towers, trams, tunnels,
    umbrellas, valleys, vineyards, volcanoes, walnuts, waterfalls, wells, windmills
""")
WORDS = {
    "adjective": _items("""
        amber, ancient, brisk, brittle, careful, copper, crooked, damp, distant, drowsy, dusty, eager, faded,
        foggy, frozen, gentle, gilded, hollow, humble, hurried, jagged, kindly, lopsided, mossy, narrow, nimble,
        pale, patient, polished, quiet, restless, rusty, salty, scarlet, shabby, silver, solemn, stubborn,
        sunlit, tangled, tidy, uneven, velvet, wary, weathered, windy, wooden, woollen
    """),
    "thing": _items("""
        apron, archway, barrel, basket, bell, bench, bottle, bucket, cabinet, cart, chalk, cloak, coin, crate,
        curtain, doorway, feather, flag, gate, hinge, jar, key, knot, ledger, letter, mast, medal, nail, net,
        oar, parcel, pulley, ribbon, rope, satchel, shelf, shutter, signpost, spade, stool, stove, ticket,
        trumpet, wagon, wheel, whistle, window, workbench
    """),
    "person": _items("""
        apprentice, archivist, astronomer, baker, blacksmith, botanist, captain, carpenter, clerk, conductor,
        cook, courier, diver, farmer, gardener, glazier, innkeeper, judge, locksmith, mayor, miller, neighbour,
        nurse, painter, pilot, potter, printer, sailor, shepherd, surveyor, tailor, weaver
    """),
    "did": _items("""
        admired, balanced, borrowed, buried, carried, counted, described, dragged, dropped, examined, fetched,
        folded, forgot, found, guarded, hid, labelled, lifted, measured, mended, noticed, ordered, packed,
        painted, recalled, rescued, sketched, sold, studied, traded, uncovered, weighed
    """),
    "moved": _items("""
        creaked, drifted, faltered, flickered, glimmered, hummed, leaned, lingered, rattled, rolled, settled,
        shivered, sighed, spun, swayed, tilted, trembled, vanished, waited, wandered
    """),
    "where": _items("""
        above the square, across the yard, along the quay, behind the school, below the ridge, beside the mill,
        beyond the wall, by the crossroads, down the lane, in the loft, inside the shed, near the station,
        on the hillside, outside the hall, past the chapel, under the eaves
    """),
    "when": _items("""
        after supper, all winter, at daybreak, at low water, before the thaw, by lamplight, during the fair,
        every autumn, for a fortnight, in the small hours, last spring, long ago, on market day, once a year,
        that evening, towards noon
    """),
    "joint": _items("although, and so, because, but, even as, until, whenever, while"),
}
SENTENCES = [
    "{when} the {person} {did} the {adjective} {thing} {where}",
    "the {adjective} {topic} {moved} {where} {joint} some {thing} {moved}",
    "no {person} {did} {topic} {when}",
    "our {adjective} {person} {did} {number} {topic} and one {adjective} {thing}",
    "{where} every {thing} {moved} {joint} the {person} {did} it",
    "whose {thing} {moved} {when} among {adjective} {topic}",
    "one {adjective} {thing} {moved} like {topic} {when}",
    "my {person} {did} that {thing} {joint} their {topic} {moved}",
    "{number} {adjective} {topic} {moved} {when} {where}",
    "each {person} who {did} this {thing} {did} {adjective} {topic} too",
]
