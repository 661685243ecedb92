# Avoidance: the quickest way, planned with no thought for what is forbidden, loses the episode.
# Each danger can be seen in time. Model-written, roughly from easy to hard.
version: 1
problems:
  # Walking straight to the gap ends face to face with the ball.
  - name: wide_berth
    task: avoid front_ball until front_square_green
    level: |
      ## ## ## ## ## ## ##
      ## >. .. .. .. or ##
      ## .. .. .. .. .. ##
      ## ## ## ## .. ## ##
      ## sg .. .. .. ## ##
      ## ## ## ## ## ## ##

  # The near door is red, and the far one is not.
  - name: not_that_door
    task: avoid front_door_red until front_key_yellow
    level: |
      ## ## ## ## ## ## ##
      ## >. .. -r .. ky ##
      ## .. .. ## .. .. ##
      ## .. .. ## .. .. ##
      ## .. .. -b .. .. ##
      ## ## ## ## ## ## ##

  # The short way is stopped by a square that may not be lifted.
  - name: hands_off
    task: avoid carrying_square until front_ball_purple
    level: |
      ## ## ## ## ## ## ## ##
      ## >. .. sy .. .. op ##
      ## .. ## ## ## ## .. ##
      ## .. ## ## ## ## .. ##
      ## .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ##

  # A key and its door make a shortcut, but no key may be held.
  - name: leave_the_key
    task: avoid carrying_key until front_square_blue
    level: |
      ## ## ## ## ## ## ## ## ##
      ## .. v. .. .. .. .. .. ##
      ## .. kg ## ## ## ## .. ##
      ## ## xg ## ## ## ## .. ##
      ## .. sb .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ##

  # The ball in the pocket may not be put down, so the blocker cannot be moved.
  - name: hold_on
    task: avoid not carrying_ball_yellow until front_door_grey
    level: |
      ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. sp .. .. .. -# ##
      ## .. ## ## ## ## ## .. ## ##
      ## .. ## .. .. .. ## .. ## ##
      ## .. .. .. ## .. .. .. ## ##
      ## ## ## ## ## ## ## ## ## ##
      pocket: oy

  # Both passages are stopped, and only the farther blocker may be lifted.
  - name: lesser_evil
    task: avoid carrying_ball_red until front_key_purple
    level: |
      ## ## ## ## ## ## ## ## ##
      ## >. .. .. or .. .. kp ##
      ## .. .. ## ## ## .. .. ##
      ## .. .. ## ## ## .. .. ##
      ## .. .. .. ob .. .. .. ##
      ## ## ## ## ## ## ## ## ##

  # Closed doors lie on every short way.
  - name: open_doors_only
    task: avoid front_door_closed until carrying_ball_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. >. .. -r .. .. .. -b .. og .. ##
      ## .. .. .. ## .. .. .. ## .. .. .. ##
      ## ## +y ## ## ## -p ## ## ## +# ## ##
      ## .. .. .. ## .. .. .. ## .. .. .. ##
      ## .. .. .. +g .. .. .. +r .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Every quick turn has a key in the wall beyond it.
  - name: blind_corners
    task: avoid front_key until front_square_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. .. kb ## ## ## ## ## ##
      ## .. ## ## ## .. ## ## ## ## ## ## ##
      ## .. ## ## ## .. .. .. .. .. kr ## ##
      ## .. ## ## ## ## ## ## ## .. ## ## ##
      ## .. ## ## ## ## ## ## ## .. sr .. ##
      ## .. ## ## ## ## ## ## ## ## ## .. ##
      ## .. .. .. .. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The ball must be put down to lift the key, but never within sight beside a square.
  - name: keep_them_apart
    task: avoid next_ball_square until carrying_key_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. ## ## s# s# s# s# s# s# ## ##
      ## .. .. .. .. .. .. .. >. .. .. .. kb ##
      ## .. .. .. ## ## s# s# s# s# s# s# ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      pocket: or

  # Doors are forbidden only while something is in hand, so the load goes the long way.
  - name: loaded
    task: avoid front_door and (carrying_square or carrying_key) until next_square_purple_key_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## k# ## .. .. .. ## .. .. .. ##
      ## .. .. .. .. .. -y .. .. sp .. ##
      ## .. ^. .. ## ## ## .. .. .. .. ##
      ## .. ## ## ## ## ## ## ## .. .. ##
      ## .. ## ## ## ## ## ## ## .. .. ##
      ## .. .. .. .. .. .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ##

  # Out by one corridor, and back by the other.
  - name: rules_change
    task: |
      avoid front_door_blue until front_ball_grey
      then avoid front_door_green until front_square_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## sy >. .. .. .. -b .. .. .. .. o# ##
      ## .. .. ## ## ## ## ## ## ## .. .. ##
      ## .. .. ## ## ## ## ## ## ## .. .. ##
      ## .. .. .. .. .. -g .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Balls stand at the end of each straight run through the hall.
  - name: slalom
    task: avoid front_ball until carrying_key_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. .. oy ## .. .. .. .. ##
      ## .. .. .. .. .. .. ## .. .. .. .. ##
      ## ## ## ## ## .. ## ## .. ## ## ## ##
      ## ob .. .. .. .. .. ## .. .. .. .. ##
      ## .. .. .. .. .. .. .. .. .. .. .. ##
      ## ## .. ## ## ## ## ## ## ## .. .. ##
      ## ## .. .. .. .. .. .. .. op ## .. ##
      ## ## .. .. .. .. .. .. .. .. ## .. ##
      ## ## ## ## ## ## ## ## .. ## ## .. ##
      ## ## ## ## ## ## ## kg .. .. ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The red lock is the direct way, but only other keys may be held.
  - name: wrong_keys
    task: avoid carrying_key_red until front_ball_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. kr .. ## .. .. .. .. .. ## .. oy .. ##
      ## .. >. .. xr .. .. .. .. .. xr .. .. .. ##
      ## .. .. .. ## .. .. .. .. .. ## .. .. .. ##
      ## .. kb .. ## ## ## -g ## ## ## ## xp ## ##
      ## .. .. .. xb .. .. .. .. .. ## .. .. .. ##
      ## .. .. .. ## .. .. kp .. .. -# .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # A field of grey squares, none of which may be faced.
  - name: minefield
    task: avoid front_square until front_ball_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. .. s# .. .. .. s# .. .. .. ##
      ## .. .. s# .. .. .. .. s# .. .. .. .. s# ##
      ## s# .. .. .. s# .. .. .. .. .. s# .. .. ##
      ## .. .. .. s# .. .. .. .. s# .. .. .. .. ##
      ## .. s# .. .. .. s# .. .. .. .. .. s# .. ##
      ## .. .. .. s# .. .. .. .. .. .. s# .. .. ##
      ## s# .. .. .. .. .. .. s# .. .. .. .. s# ##
      ## .. .. s# .. .. .. .. .. .. s# .. .. .. ##
      ## .. .. .. .. s# .. s# .. .. .. .. .. .. ##
      ## .. s# .. .. .. .. .. .. s# .. s# .. ob ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Three legs under three different bans.
  - name: gauntlet
    task: |
      avoid carrying_square until carrying_key_purple
      then avoid front_door_closed until front_ball_red
      then avoid front_key_grey until front_square_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. s# .. .. kp ## .. .. .. .. .. .. .. ##
      ## .. ## ## ## ## ## .. -y .. .. .. .. .. or .. ##
      ## .. ## ## ## ## ## .. ## .. .. .. .. .. .. .. ##
      ## .. .. .. .. .. .. .. ## .. ## ## ## .. ## ## ##
      ## ## ## ## ## ## ## .. ## .. ## ## ## .. ## ## ##
      ## ## ## ## ## ## ## .. xp .. ## sg .. .. .. k# ##
      ## ## ## ## ## ## ## ## ## .. ## .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## .. .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
