# Unlocking: there is no solution unless a locked door is opened. Model-written, roughly from easy
# to hard.
version: 1
problems:
  # Key, door and ball in one line.
  - name: latch
    task: front_ball_blue
    level: |
      ## ## ## ## ## ## ## ## ##
      ## >. .. ky .. xy .. ob ##
      ## ## ## ## ## ## ## ## ##

  # The door comes into view before its key does.
  - name: key_at_your_back
    task: carrying_square_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ##
      ## kb .. .. .. .. .. ## .. .. ##
      ## .. .. .. .. .. .. ## .. sr ##
      ## .. .. .. .. >. .. xb .. .. ##
      ## ## ## ## ## ## ## ## ## ## ##

  # Four keys, of which one fits.
  - name: keyring
    task: front_square_purple
    level: |
      ## ## ## ## ## ## ## ## ##
      ## kr .. .. .. .. .. kb ##
      ## .. .. .. .. .. .. .. ##
      ## .. .. .. v. .. .. .. ##
      ## ky .. .. .. .. .. kg ##
      ## ## ## ## xg ## ## ## ##
      ## ## ## .. .. .. ## ## ##
      ## ## ## .. sp .. ## ## ##
      ## ## ## ## ## ## ## ## ##

  # The pocket starts with a key that fits nothing.
  - name: wrong_key_in_hand
    task: front_ball_grey
    level: |
      ## ## ## ## ## ## ##
      ## .. .. o# .. .. ##
      ## .. .. .. .. .. ##
      ## ## ## xp ## ## ##
      ## .. .. .. .. .. ##
      ## .. ^. .. .. .. ##
      ## ## ## ## ## .. ##
      ## kp .. .. .. .. ##
      ## ## ## ## ## ## ##
      pocket: kr

  # A strongroom in the middle of a hall, with its door on the far side.
  - name: vault
    task: carrying_ball_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. .. .. .. .. .. .. ##
      ## .. ^. .. .. ## ## ## .. .. .. .. ##
      ## .. .. .. ## ## .. ## ## .. .. .. ##
      ## .. .. .. ## .. oy .. x# .. .. .. ##
      ## .. .. .. ## ## .. ## ## .. .. .. ##
      ## .. .. .. .. ## ## ## .. .. .. .. ##
      ## .. .. .. .. .. .. .. .. .. .. k# ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # One key opens three doors in a row, so it must not be left behind.
  - name: master_key
    task: front_square_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. ## .. .. .. ## .. .. .. ## .. .. ##
      ## v. .. xr .. .. .. ## .. .. .. xr .. .. ##
      ## .. .. ## .. .. .. ## .. .. .. ## .. .. ##
      ## kr .. ## .. kb .. xr .. .. .. ## .. sg ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The second key is behind the first door.
  - name: relay
    task: front_ball_red
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. kg ## .. .. .. .. .. ## .. .. .. ##
      ## .. .. .. xb .. .. .. .. .. ## .. .. .. ##
      ## .. .. .. ## .. .. ^. .. .. xg .. .. .. ##
      ## ## ## ## ## .. .. .. .. .. ## .. .. .. ##
      ## ## ## ## ## .. .. kb .. .. ## .. .. or ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The nearer key opens an empty room.
  - name: false_hope
    task: carrying_square_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. .. ## .. .. .. .. .. .. .. ## .. .. sb ##
      ## .. .. .. xr .. kr .. <. .. .. .. xy .. .. .. ##
      ## .. .. .. ## .. .. .. .. .. .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## .. ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## .. .. .. .. .. .. .. ky ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The ball has to go through a locked door, and the key needs the same pocket.
  - name: both_hands
    task: next_ball_green_square_yellow
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## og .. .. .. .. ## .. .. .. .. .. ##
      ## .. .. .. .. .. ## .. ## ## ## .. ##
      ## .. .. ^. .. .. xp .. ## sy ## .. ##
      ## .. .. .. .. .. ## .. ## .. ## .. ##
      ## .. .. .. .. kp ## .. .. .. .. .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Three rings, each with the key to the next on its far side.
  - name: onion
    task: carrying_key_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## >. .. .. .. .. .. .. .. .. .. .. .. .. ##
      ## .. ## ## ## ## ## xr ## ## ## ## ## .. ##
      ## .. ## .. .. .. .. .. .. .. .. .. ## .. ##
      ## .. ## .. ## ## ## ## ## ## ## .. ## .. ##
      ## .. ## .. ## .. .. .. .. .. ## .. ## .. ##
      ## .. ## .. ## .. ## ## ## .. ## .. ## .. ##
      ## .. ## .. ## .. ## k# xb .. ## .. ## .. ##
      ## .. ## .. ## kb ## ## ## .. ## .. ## .. ##
      ## .. ## .. ## .. .. .. .. .. ## .. ## .. ##
      ## .. ## .. ## ## ## xg ## ## ## .. ## .. ##
      ## .. ## kg .. .. .. .. .. .. .. .. ## .. ##
      ## .. ## ## ## ## ## ## ## ## ## ## ## .. ##
      ## .. .. .. .. .. .. .. .. .. .. .. .. kr ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Every spoke holds the key to another, so the middle is crossed again and again.
  - name: hub
    task: front_ball_purple
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## .. .. kg ## ## ## ## ##
      ## ## ## ## ## .. .. .. ## ## ## ## ##
      ## ## ## ## ## ## xr ## ## ## ## ## ##
      ## .. .. ## ## .. .. .. ## ## .. .. ##
      ## ky .. .. xb .. ^. .. xy .. .. op ##
      ## .. .. ## ## .. .. kr ## ## .. .. ##
      ## ## ## ## ## ## xg ## ## ## ## ## ##
      ## ## ## ## ## .. .. .. ## ## ## ## ##
      ## ## ## ## ## kb .. .. ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Two locks in a narrow passage, and both keys start outside it.
  - name: airlock
    task: front_square_red then front_ball_blue
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## kb .. .. .. .. ## ## ## ## ## ## ## ## ##
      ## .. .. .. .. .. ## ## ## ## ## .. .. .. ##
      ## .. .. v. .. .. xy .. .. xb .. .. .. sr ##
      ## .. .. .. .. .. ## ## ## ## ## .. .. .. ##
      ## ob .. .. .. ky ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # The first key is needed again after the second.
  - name: back_for_the_first
    task: front_square_grey
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## kr .. .. ## .. .. .. .. ## .. .. .. .. ## .. .. .. ##
      ## .. .. .. xr .. .. .. .. ## .. .. .. .. xr .. .. .. ##
      ## .. ^. .. ## .. .. .. .. xg .. .. .. .. ## .. .. .. ##
      ## .. .. .. ## .. .. kg .. ## .. .. .. .. ## .. .. s# ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # Each cell holds one key. Only some of them lead towards the exit.
  - name: cell_block
    task: front_door_grey_open
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. kp .. ## .. ky .. ## .. or .. ## .. k# .. ##
      ## ## xg ## ## ## xr ## ## ## xy ## ## ## xb ## ##
      ## >. .. .. .. .. .. .. .. .. .. .. .. .. .. x# ##
      ## ## xy ## ## ## xb ## ## ## -g ## ## ## xp ## ##
      ## .. kg .. ## .. sg .. ## .. kr .. ## .. kb .. ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##

  # All six colours in one chain that winds through the whole level.
  - name: six_keys
    task: carrying_ball_green
    level: |
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
      ## .. .. kg .. ## .. .. .. .. .. .. .. ## .. .. kb .. ##
      ## .. .. .. .. xr .. .. .. .. .. .. .. xg .. .. .. .. ##
      ## .. .. .. .. ## .. .. .. ## .. .. .. ## .. .. .. .. ##
      ## ## ## ## ## ## .. .. .. ## .. .. .. ## ## ## ## ## ##
      ## .. .. ky .. ## .. .. .. ## .. .. .. ## .. .. .. og ##
      ## .. .. .. .. xp .. .. .. ^. .. .. .. ## .. .. .. .. ##
      ## .. .. .. .. ## .. .. .. .. .. .. .. ## .. .. .. .. ##
      ## ## ## ## ## ## .. .. kr .. .. .. .. ## ## x# ## ## ##
      ## .. .. k# .. ## .. .. .. .. .. .. .. ## .. .. .. .. ##
      ## .. .. .. .. xy .. .. .. .. .. .. .. xy .. .. .. .. ##
      ## .. .. .. .. ## .. .. .. .. .. .. .. ## .. .. .. .. ##
      ## ## ## ## ## ## ## ## xb ## ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## .. .. .. ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## .. kp .. ## ## ## ## ## ## ## ## ##
      ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ## ##
