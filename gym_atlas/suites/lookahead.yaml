# Lookahead: taking each edge as soon as possible loses the episode. The task shows what to prepare,
# or what to leave undone. Model-written, roughly from easy to hard.
version: 1
problems:
  # The locked shortcut has to be still locked afterwards.
  - name: long_way_round
    task: front_ball_green then front_door_locked
    level: |
      ## ## ## ## ## ## ## ##
      ## >. kr xr .. .. og ##
      ## .. ## ## ## .. .. ##
      ## .. ## ## ## .. .. ##
      ## .. ## ## ## .. .. ##
      ## .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ##

  # After the ball, a closed door may not be faced.
  - name: open_it_first
    task: front_ball_blue then avoid front_door_closed until front_square
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## .. ob .. .. ## .. .. .. ##
      ## .. .. .. .. ## .. .. .. ##
      ## .. ^. .. .. -p .. .. sy ##
      ## ## ## ## ## ## ## ## ## ##

  # Once the key is in hand it may not be put down, so the passage is cleared before.
  - name: sweep_first
    task: carrying_key then avoid not carrying_key until front_ball_red
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## .. kp .. .. ## ## ## ## ##
      ## .. ^. .. .. s# .. .. or ##
      ## .. .. .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ##

  # After the square, no key may be held.
  - name: unlock_first
    task: front_square_grey then avoid carrying_key until front_ball
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## s# .. .. <. .. .. .. ## .. .. .. ##
      ## .. .. .. .. .. .. .. xy .. .. .. ##
      ## .. .. .. .. .. ky .. ## .. .. op ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # After the key, an open door may not be faced, and the only door is open.
  - name: shut_it_first
    task: front_key_green then avoid front_door_open until front_door_closed
    level: |
      ## ## ## ## ## ## ## ## ##
      ## ## ## ## +b ## ## ## ##
      ## .. .. .. .. .. .. .. ##
      ## .. .. .. .. .. .. .. ##
      ## .. kg .. <. .. .. .. ##
      ## ## ## ## ## ## ## ## ##

  # Both locks lead to the square, but the red one is wanted whole afterwards.
  - name: spare_the_red
    task: front_square_yellow then front_door_red_locked
    level: |
      ## ## ## ## ## ## ## ## ##
      ## .. kr .. ## .. .. sy ##
      ## .. >. .. xr .. .. .. ##
      ## .. .. .. ## .. .. .. ##
      ## .. .. .. ## .. .. .. ##
      ## .. .. .. ## .. .. .. ##
      ## kb .. .. xb .. .. .. ##
      ## ## ## ## ## ## ## ## ##

  # No object may be lifted after the door is faced, so the pair is made before.
  - name: set_the_table
    task: front_door_purple then avoid carrying_ball or carrying_square until next_ball_square
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## ## ## -p ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. .. ##
      ## .. .. ^. .. .. .. og .. ##
      ## .. .. .. .. .. .. .. .. ##
      ## sb .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ##

  # The nearer ball is half of the pair that must be seen while carrying a ball.
  - name: leave_the_pair
    task: carrying_ball then avoid not carrying_ball until next_ball_square and carrying_ball
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## sr oy .. <. .. .. .. .. ##
      ## .. .. .. .. ## ## ## .. ##
      ## .. .. .. .. ## oy .. .. ##
      ## ## ## ## ## ## ## ## ## ##

  # A ball stands where it must be faced on the way out, so it is moved while that is allowed.
  - name: sentry
    task: front_key_blue then avoid front_ball until front_square_green
    level: |
      ## ## ## ## ## ## ## ## ##
      ## kb .. <. .. .. .. o# ##
      ## .. .. .. ## ## .. ## ##
      ## .. .. .. ## ## .. ## ##
      ## ## ## ## ## ## .. ## ##
      ## sg .. .. .. .. .. ## ##
      ## ## ## ## ## ## ## ## ##

  # Two green doors and one may be opened: the one with the ball behind it.
  - name: one_of_two
    task: front_door_green_open then carrying_ball_red then front_door_green_locked
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## ## .. ## ## ## ## ## or ## ##
      ## ## xg ## ## ## ## ## xg ## ##
      ## .. kg .. .. .. .. .. .. .. ##
      ## .. ^. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # After the ball, no key may be faced, so the key is fetched before.
  - name: fetch_it_first
    task: front_ball_yellow then avoid front_key until front_square_purple
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. oy .. ## .. .. .. ##
      ## .. .. >. .. .. .. ## .. .. .. ##
      ## .. ## ## ## ## .. xb .. .. sp ##
      ## .. kb ## .. .. .. ## .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ##

  # Three doors must stand open before the parcel is lifted.
  - name: prop_the_doors
    task: |
      carrying_square_red
      then avoid front_door_closed or not carrying_square_red until front_ball_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. sr .. ## .. .. .. ## .. .. .. ## .. .. .. ##
      ## .. ^. .. -y .. .. .. ## .. .. .. -p .. .. .. ##
      ## .. .. .. ## .. .. .. -g .. .. .. ## .. .. ob ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The key at hand opens the very door that the yellow key must lie beside while it is locked.
  - name: back_door
    task: front_ball_purple then next_key_yellow_door_blue_locked
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. kb .. ## .. .. .. .. .. ky ##
      ## .. >. .. xb .. .. op .. .. .. ##
      ## .. .. .. ## .. .. .. .. .. .. ##
      ## ## -g ## ## ## ## ## ## -r ## ##
      ## ## .. .. .. .. .. .. .. .. ## ##
      ## ## ## ## ## ## ## ## ## ## ## ##

  # Each room has a quick lock and a slow way in, and both locks must last.
  - name: two_seals
    task: |
      front_square_blue
      then front_ball_grey
      then front_door_red_locked
      then front_door_yellow_locked
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## sb .. .. ## .. .. kr .. .. ## .. .. o# ##
      ## .. .. .. xr .. .. ^. .. .. xy .. .. .. ##
      ## .. .. .. ## .. .. ky .. .. ## .. .. .. ##
      ## .. ## ## ## ## .. .. .. ## ## ## ## .. ##
      ## .. ## ## ## ## .. .. .. ## ## ## ## .. ##
      ## .. ## ## ## ## .. .. .. ## ## ## ## .. ##
      ## .. .. .. -g .. .. .. .. .. -p .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Before the ball is lifted, a lock is opened, a passage cleared, and another lock spared.
  - name: dress_rehearsal
    task: |
      carrying_ball_green
      then avoid not carrying_ball_green until front_square_purple
      then front_door_red_locked
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. og .. .. ## .. .. .. .. .. .. .. ## .. .. .. ##
      ## .. .. ^. .. .. xr .. .. .. .. .. .. .. ## .. sp .. ##
      ## .. kr .. .. .. ## .. .. ## ## ## .. .. ## .. .. .. ##
      ## .. .. .. .. .. ## .. .. ## ## ## .. .. xr .. .. .. ##
      ## ## ## .. ## ## ## .. .. ## ## ## .. .. ## .. .. .. ##
      ## .. .. .. .. .. ## .. .. ## ## ## .. .. ## ## .. ## ##
      ## .. .. .. .. .. xb .. .. .. .. .. .. .. ## ## s# ## ##
      ## kb .. .. .. .. ## .. .. .. .. .. .. .. .. .. .. ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
