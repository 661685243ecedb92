# Choice: the task offers alternatives, and some are far, costly or impossible. Model-written,
# roughly from easy to hard.
version: 1
problems:
  # Either ball will do, and one is much nearer.
  - name: near_or_far
    task: front_ball_red or front_ball_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ob .. .. <. .. .. .. .. .. .. .. .. .. or ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The first alternative names something that the level does not have.
  - name: absent
    task: carrying_key_purple or carrying_square_yellow
    level: |
      ## ## ## ## ## ## ## ## ##
      ## .. kb .. .. .. .. sp ##
      ## .. .. .. ^. .. .. .. ##
      ## .. .. .. .. .. .. .. ##
      ## sy .. .. .. .. .. op ##
      ## ## ## ## ## ## ## ## ##

  # The nearer prize is in plain view, and walled in.
  - name: behind_glass
    task: carrying_ball_green or front_square_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## .. ## ## ## .. .. .. .. .. ##
      ## .. ## og ## .. ## ## ## .. ##
      ## .. ## ## ## .. ## sr ## .. ##
      ## .. .. ^. .. .. ## .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # One door has no key, and the other is not locked.
  - name: no_key_for_it
    task: front_door_blue_open or front_door_grey_open
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## ## ## xb ## ## ## ## ## ## ##
      ## .. .. ^. .. .. kr .. .. .. ##
      ## .. .. .. .. .. .. .. ## .. ##
      ## ## ## ## ## ## ## ## .. .. ##
      ## ## ## ## ## ## ## ## -# ## ##
      ## ## ## ## ## ## ## ## ## ## ##

  # A single far step against three near ones.
  - name: one_or_three
    task: (front_ball_red then front_ball_green then front_ball_blue) or front_key_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## or .. og ## .. .. .. .. .. .. .. .. ##
      ## .. .. .. ## .. ## ## ## ## ## ## .. ##
      ## .. ^. .. .. .. ## ky .. .. .. .. .. ##
      ## ob .. .. ## .. ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The level has the key to only one of the two rooms.
  - name: which_lock
    task: front_square_purple or front_square_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. sp .. ## .. .. .. .. .. ## .. .. .. ##
      ## .. .. .. xr .. .. ^. .. .. xy .. .. .. ##
      ## .. .. .. ## .. .. .. .. .. ## .. .. sg ##
      ## ## ## ## ## .. .. ky .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # One branch starts well, but its second object does not exist.
  - name: half_a_branch
    task: (front_ball_yellow then front_key_grey) or (front_square_blue then front_key_red)
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ##
      ## oy .. <. .. .. ## .. .. .. .. ##
      ## .. .. .. .. .. ## .. ## ## .. ##
      ## .. ## ## .. .. .. .. ## sb .. ##
      ## .. ## kr .. .. ## .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ##

  # One pair needs a short carry. The other has a half that is sealed off.
  - name: cheaper_pair
    task: next_ball_red_key_green or next_square_grey_key_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## or .. ## kg ## .. .. .. .. ##
      ## .. .. ## ## ## .. .. s# .. ##
      ## .. ^. .. .. .. .. .. .. .. ##
      ## .. .. .. .. .. ## .. .. .. ##
      ## .. .. .. .. .. ## .. .. kb ##
      ## ## ## ## ## ## ## ## ## ## ##

  # The square is under three blockers, and the key is round a long bend.
  - name: dig_or_walk
    task: front_square_yellow or front_key_purple
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. o# ob o# sy ## ## ## ##
      ## .. ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## .. ##
      ## kp .. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # Each alternative needs the right thing in hand, and only one such thing can be had.
  - name: with_what_you_have
    task: (front_door_red and carrying_ball_blue) or (front_door_green and carrying_square_blue)
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## ## ## ## -r ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. ## ob ##
      ## .. .. .. ^. .. .. .. ## ## ##
      ## .. ## ## ## .. .. .. .. .. ##
      ## .. ## sb .. .. ## ## ## -g ##
      ## ## ## ## ## ## ## ## ## ## ##

  # Two choices in a row, each with a dead alternative.
  - name: two_forks
    task: |
      front_key_red or front_key_blue
      then front_ball_grey or front_square_grey
      then front_door_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## kr ## .. .. .. ## .. .. .. .. s# ##
      ## ## ## ## .. .. .. -p .. .. .. .. .. ##
      ## .. .. .. ^. .. .. ## .. ## ## ## .. ##
      ## .. .. .. .. .. .. ## .. ## o# ## .. ##
      ## .. ## ## ## ## ## ## .. ## ## ## .. ##
      ## .. .. .. .. kb ## ## .. .. .. .. xy ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Three stops in any order, along a horseshoe.
  - name: shortest_tour
    task: any_order(front_ball_purple, carrying_key_green, front_square_red)
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## sr .. .. ## ## ## ## ## ## ## .. .. kg ##
      ## .. .. .. ## ## ## ## ## ## ## .. .. .. ##
      ## .. ## ## ## ## ## ## ## ## ## ## ## .. ##
      ## .. ## ## ## ## ## ## ## ## ## ## ## .. ##
      ## .. ## ## ## ## ## ## ## ## ## ## ## .. ##
      ## .. .. .. .. .. >. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## op ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Lifting either key rules out the other, and only one of the two locks is there.
  - name: no_going_back
    task: |
      (avoid carrying_key_red until front_door_blue_open)
      or (avoid carrying_key_blue until front_door_red_open)
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. ## ## ## ##
      ## .. kr .. <. .. .. .. ## ## ## ##
      ## .. .. .. .. .. .. .. .. .. xb ##
      ## .. .. .. .. .. .. kb ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ##

  # Three wings: one sealed, one locked without a key, and one that is only far.
  - name: three_wings
    task: carrying_ball_red or carrying_ball_yellow or carrying_ball_purple then front_square_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. or .. ## .. .. .. .. .. .. .. ## .. oy .. ##
      ## .. .. .. ## .. .. .. sg .. .. .. x# .. .. .. ##
      ## ## ## ## ## .. .. .. ^. .. .. .. ## ## ## ## ##
      ## ## ## ## ## .. .. .. .. .. .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## -b ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. ## .. .. .. ## .. .. .. .. .. ##
      ## .. ## ## ## .. ## .. ## .. ## .. ## ## ## .. ##
      ## .. ## op ## .. .. .. ## .. .. .. .. .. .. .. ##
      ## .. ## .. ## ## ## ## ## ## ## ## ## .. ## ## ##
      ## .. .. .. .. .. .. .. .. .. .. .. .. .. ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Two errands of two steps. One ends behind a chain of locks, the other behind a lock with no key.
  - name: long_odds
    task: |
      (carrying_square_red then front_ball_blue)
      or (carrying_square_yellow then front_ball_green)
      then front_key_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. ob .. ## .. .. .. .. .. .. .. ## .. .. .. .. .. ##
      ## .. .. .. xp .. .. .. sr .. .. .. xg .. .. .. kb .. ##
      ## .. .. .. ## .. .. .. ^. .. .. .. ## .. .. .. .. .. ##
      ## ## ## ## ## .. .. .. .. .. .. .. ## ## ## xb ## ## ##
      ## kg .. .. ## .. .. .. .. .. .. .. ## .. .. .. .. .. ##
      ## .. .. .. -y .. .. .. .. .. sy .. ## .. .. .. .. .. ##
      ## .. .. .. ## .. .. k# .. .. .. .. ## .. .. .. og .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
