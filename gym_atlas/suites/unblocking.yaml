# Unblocking: there is no solution unless an object that the task does not name is moved. Model-
# written, roughly from easy to hard.
version: 1
problems:
  # One square in a corridor.
  - name: plug
    task: front_ball_red
    level: |
      ## ## ## ## ## ## ## ## ##
      ## >. .. .. s# .. .. or ##
      ## ## ## ## ## ## ## ## ##

  # A ball lies before the only door.
  - name: doorstop
    task: front_key_blue
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. ## .. .. .. ##
      ## .. >. .. oy -g .. .. .. ##
      ## .. .. .. .. ## .. .. kb ##
      ## ## ## ## ## ## ## ## ## ##

  # The blocker has to be dropped before the prize can be picked up.
  - name: put_it_down
    task: carrying_key_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. ## ## ## .. .. ##
      ## v. .. .. sp .. .. .. .. ##
      ## .. .. .. ## ## ## .. ky ##
      ## ## ## ## ## ## ## ## ## ##

  # The agent starts inside a ring of balls.
  - name: fenced_in
    task: front_square_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. .. .. ##
      ## .. .. .. ob ob ob .. .. .. ##
      ## .. .. ob .. .. .. ob .. .. ##
      ## .. .. ob .. ^. .. ob .. .. ##
      ## .. .. ob .. .. .. ob .. .. ##
      ## .. .. .. ob ob ob .. .. .. ##
      ## .. .. .. .. .. .. .. .. sg ##
      ## ## ## ## ## ## ## ## ## ## ##

  # The key is walled in by squares on every side.
  - name: buried
    task: carrying_key_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. .. .. ##
      ## .. .. .. .. .. s# .. .. .. ##
      ## .. .. .. .. s# sb s# .. .. ##
      ## >. .. .. s# sb kr sb s# .. ##
      ## .. .. .. .. s# sb s# .. .. ##
      ## .. .. .. .. .. s# .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # The pocket starts full, so something must be dropped before anything is lifted.
  - name: hands_full
    task: front_square_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. .. ## ## ## ## ##
      ## .. .. .. .. .. og .. .. sy ##
      ## .. .. .. .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ##
      pocket: k#

  # The door has a ball before it and another behind it.
  - name: both_sides
    task: front_square_blue then front_key_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ##
      ## kg .. .. .. ## .. .. .. .. .. ##
      ## .. .. .. .. ## ## .. ## ## ## ##
      ## .. >. .. op -y or .. .. ## ## ##
      ## .. .. .. .. ## ## ## .. ## ## ##
      ## .. .. .. .. ## ## ## .. .. sb ##
      ## ## ## ## ## ## ## ## ## ## ## ##

  # The lock is behind a square, and the key needs the same pocket.
  - name: key_then_clutter
    task: front_ball_purple
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. kg ##
      ## .. ^. .. .. .. .. .. .. ##
      ## ## ## ## sr ## ## ## ## ##
      ## ## ## ## xg ## ## ## ## ##
      ## .. .. .. .. .. .. op .. ##
      ## ## ## ## ## ## ## ## ## ##

  # Three blockers in a tunnel, and the only room for them is at its mouth.
  - name: single_file
    task: front_key_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. ob .. og .. oy .. k# ##
      ## .. .. .. ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Two alcoves are the only places where a blocker does not block again.
  - name: lay_by
    task: carrying_ball_green then front_key_purple
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## ## .. ## ## ## .. ## ## ## ## ##
      ## kp >. .. .. sr .. .. .. sy .. og ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # A bank of squares that is one deep in a single place.
  - name: thin_spot
    task: front_ball_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. s# s# s# .. .. .. ##
      ## .. .. .. .. .. s# s# s# .. .. .. ##
      ## .. ^. .. .. .. s# s# s# .. .. oy ##
      ## .. .. .. .. .. s# s# s# .. .. .. ##
      ## .. .. .. .. .. .. s# s# .. .. .. ##
      ## .. .. .. .. .. .. .. s# .. .. .. ##
      ## .. .. .. .. .. .. s# s# .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # What is dropped on the way in must not bar the way out with the ball.
  - name: way_back
    task: next_ball_blue_key_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. kr .. ## ## ## ## ## ## ## .. .. .. ##
      ## .. .. .. ## ## ## ## ## ## ## .. .. .. ##
      ## .. >. .. .. sg .. .. sp .. .. .. .. .. ##
      ## .. .. .. ## ## ## ## ## ## ## .. .. .. ##
      ## .. .. .. ## ## ## ## ## ## ## .. .. ob ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # A slope of loose balls, with a few gaps to work in.
  - name: scree
    task: front_square_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## v. .. .. o# .. o# .. o# o# .. .. ##
      ## .. .. o# .. o# .. o# .. o# .. o# ##
      ## .. o# .. o# o# o# .. o# .. o# .. ##
      ## o# .. o# .. o# .. o# o# o# .. o# ##
      ## .. o# o# o# .. o# .. o# .. o# .. ##
      ## o# .. o# .. o# o# o# .. o# .. sr ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Each key is stoppered in a niche, and so is each lock.
  - name: blocked_keys
    task: carrying_ball_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## kb ## ## ## ## ## .. .. .. ## ## ## ## ## ##
      ## ## sy ## ## ## ## ## .. .. .. sp .. .. ky ## ##
      ## .. .. .. .. ## ## ## .. .. .. ## ## ## ## ## ##
      ## .. ^. .. .. sg xb .. .. .. .. ## ## ## ## ## ##
      ## .. .. .. .. ## ## ## ## sb ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## xy ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## .. .. o# ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Aisles stopped by crates, with three things to fetch in turn.
  - name: warehouse
    task: front_key_green then front_ball_purple then carrying_key_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. s# .. .. .. .. .. ## .. .. .. .. kg ##
      ## .. ## ## ## .. ## ## ## .. ## .. ## ## ## ## ##
      ## .. ## op ## .. ## .. .. .. s# .. ## .. .. .. ##
      ## .. ## .. ## .. ## .. ## ## ## .. ## .. ## .. ##
      ## .. ## s# ## .. s# .. ## .. .. .. s# .. ## .. ##
      ## .. .. .. .. .. ## .. ## .. ## ## ## .. ## .. ##
      ## ## ## ## ## s# ## .. ## .. ## .. .. .. ## .. ##
      ## .. .. .. .. .. ## .. .. .. ## .. ## ## ## s# ##
      ## .. ## ## ## ## ## s# ## ## ## .. ## .. .. .. ##
      ## ^. .. .. .. .. .. .. ## .. .. .. s# .. .. ky ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
